"""A gate behind HTTP. It translates and queues, and holds no rule of its own."""
