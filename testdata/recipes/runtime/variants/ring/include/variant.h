#define VARIANT "ring"

int next_task(int task);
