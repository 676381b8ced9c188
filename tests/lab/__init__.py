"""What the integration tests stand on: playbook runs, images, servers and stand-in guests. See docs/testing.md."""
