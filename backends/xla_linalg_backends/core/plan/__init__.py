"""From a call to a cached plan: checking, promotion and the choice of a route."""
