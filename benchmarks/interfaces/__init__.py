"""Everything that users call besides a MessagePack lookup, on small and large inputs."""
