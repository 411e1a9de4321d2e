// The few parts of ROCr's tools interface that the recorder uses. ROCr only ever appends to these tables.
// tests/cli/record/layout.cpp checks every offset and constant against AMD's own headers.
#include <stddef.h>
#include <stdint.h>

enum { ROCR_SUCCESS = 0, ROCR_AGENT_NAME = 0, ROCR_AGENT_NAME_BYTES = 64, ROCR_LOADER_EXTENSION = 0x201 };

typedef struct {
  uint64_t handle;
} rocr_handle;

struct rocr_core {
  uint32_t version[4];
  void *unused_0[6];
  int (*agent_get_info)(rocr_handle agent, int attribute, void *value);
  void *unused_1[70];
  int (*deserialize)(void *code, size_t size, const char *options, rocr_handle *code_object);
  void *unused_2[20];
  int (*get_extension_table)(uint16_t extension, uint16_t major, size_t size, void *table);
  void *unused_3[16];
  int (*read_file)(int file, rocr_handle *reader);
  int (*read_memory)(const void *code, size_t size, rocr_handle *reader);
  void *unused_4[3];
  int (*load)(rocr_handle executable, rocr_handle agent, rocr_handle reader, const char *options, void *loaded);
};

struct rocr_loader {
  void *unused[5];
  int (*read_file_part)(int file, size_t offset, size_t size, rocr_handle *reader);
};

struct rocr_api {
  uint32_t version[4];
  struct rocr_core *core;
};
