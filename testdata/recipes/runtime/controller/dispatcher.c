int dispatch(int (*task)(void)) { return task(); }
