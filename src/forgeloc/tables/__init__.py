"""Result tables and figures for `forgeloc table` and for the end of a sweep."""
