"""Training and running a network: batches, features on the device, the step and the loop."""
