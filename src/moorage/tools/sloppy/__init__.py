"""Reading a call that is not quite as the tool describes it, wherever it can mean only one thing."""
