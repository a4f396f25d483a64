"""What a caller asks for: options, the experiment file, and the request as it is stored."""
