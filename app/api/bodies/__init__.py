"""From a body to the engine's own terms, within the limits, and from its results to a reply."""
