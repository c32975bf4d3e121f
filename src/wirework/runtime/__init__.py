"""What a job runs with: its device, processes, progress, and the state that lets it resume."""
