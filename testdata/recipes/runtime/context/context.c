int simulated_cores(void) { return 4; }
