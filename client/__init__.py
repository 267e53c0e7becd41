"""The hospital: message handlers, site state and the outbound gate."""
