"""Array types and numerical routines that do not depend on the rest of knockon."""
