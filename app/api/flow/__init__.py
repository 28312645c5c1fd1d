"""Flow control: how many connections, requests and unsent bytes the server holds."""
