"""The operations that are based on simulation: compare, plan, rivals and study."""
