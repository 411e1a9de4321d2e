#define VARIANT "graph"

int next_task(int task);
