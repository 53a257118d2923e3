"""Teams: who belongs, which chat may be read into which, and workspaces that are added while running."""
