"""Other tools' files and programs."""
