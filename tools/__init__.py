"""Scripts that build and check the manual. They are not part of the installed package."""
