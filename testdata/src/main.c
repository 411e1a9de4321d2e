__attribute__((weak)) void launch_multi(void);

int main(void) {
  if (launch_multi)
    launch_multi();
  return 0;
}
