"""Reads what each agent forbids outside a server's entry: in its other settings, and in an administrator's."""
