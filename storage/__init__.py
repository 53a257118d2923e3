"""Tables, migrations, one named function per query, and stored files."""
