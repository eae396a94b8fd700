//! Bugs that seeds have found, each as a script, since a seed goes stale with the next change.
