"""What the simulator adds when it runs a whole program, and not a block of one."""
