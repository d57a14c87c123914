"""What makes a learner a LightningModule: the hooks that train, average, save and restore it."""
