"""How good the policy is: by playing, against rivals, or by estimates from logs."""
