"""Where a data set's skeleton comes from: its labels, a skeleton file, or the poses themselves."""
