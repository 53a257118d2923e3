"""Each module here has a `router` for those who are signed in, and perhaps a `public` one."""
