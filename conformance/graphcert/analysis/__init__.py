"""What the kit works out from a plan. It shares no logic with any compiler that it judges."""
