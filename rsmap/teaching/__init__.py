"""Teaching a network the user's own classes from labels on a scene."""
