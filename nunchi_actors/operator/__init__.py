"""What an operator uses to see and steer a running process."""
