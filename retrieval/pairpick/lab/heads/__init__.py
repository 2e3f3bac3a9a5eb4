"""The learned overlap head, and GIoU."""
