"""The twin file: its schema, writer, reader, migrations and validation."""
