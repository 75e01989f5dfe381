"""What Megatron, and the trainers and launchers around it, print in a log."""
