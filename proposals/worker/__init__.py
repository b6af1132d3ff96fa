"""The worker loop and the job handlers."""
