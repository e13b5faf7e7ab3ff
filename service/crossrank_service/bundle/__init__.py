"""The bundle format, and the model directory that holds bundles as versions."""
