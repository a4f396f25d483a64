"""What agents and the coordinator share: messages, sockets and the push-sum step."""
