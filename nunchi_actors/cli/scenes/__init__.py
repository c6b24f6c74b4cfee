"""`scenes`: its options (`command`), `playing` into a file, and `grading` from one."""
