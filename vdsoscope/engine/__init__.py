"""Run or attach to programs under the hook. It knows no command, and puts nothing into words for a user."""
