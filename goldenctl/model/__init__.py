"""Reading a graph: from a formula and the kernel's arithmetic to goldens and allowances, in bounded memory."""
