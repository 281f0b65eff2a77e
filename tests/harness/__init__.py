"""What the end-to-end tests drive the server with: its process, its clients and small models."""
