"""Has AMD's libamd_comgr read our files.

comgr.py LIBRARY TARGET EXPECTED BUNDLE...   it must find the bytes of EXPECTED in each bundle
comgr.py LIBRARY --describe OBJECT...        prints the target, metadata and symbols that it finds
"""

import ctypes as c
import sys
from pathlib import Path

Handle = c.c_uint64
KIND_FATBIN, KIND_EXECUTABLE, KIND_OBJECT_BUNDLE = 0x10, 0x8, 0x14
ACTION_UNBUNDLE = 0x12  # as of comgr 2.8
METADATA_MAP, METADATA_LIST = 2, 3
SYMBOL_NAME, SYMBOL_FACTS = 1, (0, 2, 3, 5)


class Lookup(c.Structure):
    _fields_ = (("isa", c.c_char_p), ("size", c.c_size_t), ("offset", c.c_uint64))


library, target, *paths = sys.argv[1:]
comgr = c.CDLL(library)


def call(name: str, *arguments: object) -> None:
    status = getattr(comgr, f"amd_comgr_{name}")(*arguments)
    if status:
        sys.exit(f"amd_comgr_{name} gave {status}")


def create(name: str, *arguments: object) -> Handle:
    handle = Handle()
    call(name, *arguments, c.byref(handle))
    return handle


def data_of(kind: int, content: bytes) -> Handle:
    data = create("create_data", kind)
    call("set_data", data, c.c_size_t(len(content)), content)
    call("set_data_name", data, b"bundle")
    return data


def look_up(bundle: bytes) -> bytes:
    """As HIP reads a plain bundle."""
    query = Lookup(f"amdgcn-amd-amdhsa--{target}".encode())
    call("lookup_code_object", data_of(KIND_FATBIN, bundle), c.byref(query), c.c_size_t(1))
    return bundle[query.offset :][: query.size]


def unbundle(bundle: bytes) -> bytes:
    """As HIP reads a compressed one."""
    inputs, outputs, action = create("create_data_set"), create("create_data_set"), create("create_action_info")
    call("data_set_add", inputs, data_of(KIND_OBJECT_BUNDLE, bundle))
    ids = (c.c_char_p * 1)(f"hipv4-amdgcn-amd-amdhsa--{target}".encode())
    call("action_info_set_bundle_entry_ids", action, ids, c.c_size_t(1))
    call("do_action", ACTION_UNBUNDLE, action, inputs, outputs)
    code, size = create("action_data_get_data", outputs, KIND_EXECUTABLE, c.c_size_t(0)), c.c_size_t()
    call("get_data", code, c.byref(size), None)
    buffer = c.create_string_buffer(size.value)
    call("get_data", code, c.byref(size), buffer)
    return buffer.raw


def text(name: str, handle: Handle) -> str:
    size = c.c_size_t()
    call(name, handle, c.byref(size), None)
    buffer = c.create_string_buffer(size.value)
    call(name, handle, c.byref(size), buffer)
    return buffer.value.decode()


def print_metadata(node: Handle) -> None:
    def print_pair(key: int, value: int, _: object) -> int:
        print_metadata(Handle(key))
        print_metadata(Handle(value))
        return 0

    kind = create("get_metadata_kind", node).value
    if kind == METADATA_MAP:
        call("iterate_map_metadata", node, c.CFUNCTYPE(c.c_int, Handle, Handle, c.c_void_p)(print_pair), None)
    elif kind == METADATA_LIST:
        for index in range(create("get_metadata_list_size", node).value):
            print_metadata(create("index_list_metadata", node, c.c_size_t(index)))
    else:
        print(text("get_metadata_string", node))


def print_symbol(symbol: int, _: object) -> int:
    length, kind, size, value = (create("symbol_get_info", Handle(symbol), info).value for info in SYMBOL_FACTS)
    name = c.create_string_buffer(length + 1)
    call("symbol_get_info", Handle(symbol), SYMBOL_NAME, name)
    print(name.value.decode(), kind, size, value)
    return 0


def describe(path: str) -> None:
    data = data_of(KIND_EXECUTABLE, Path(path).read_bytes())
    print(text("get_data_isa_name", data))
    print_metadata(create("get_data_metadata", data))
    call("iterate_symbols", data, c.CFUNCTYPE(c.c_int, Handle, c.c_void_p)(print_symbol), None)


def find(path: str, expected: bytes) -> None:
    content = Path(path).read_bytes()
    compressed = content.startswith(b"CCOB")
    if compressed and not hasattr(comgr, "amd_comgr_action_info_set_bundle_entry_ids"):
        return  # this library is older than compressed bundles
    if (unbundle if compressed else look_up)(content) != expected:
        sys.exit(f"{path}: other code")
    print(path)


if target == "--describe":
    for path in paths:
        describe(path)
else:
    for path in paths[1:]:
        find(path, Path(paths[0]).read_bytes())
