"""Pictures of poses, heatmaps and fields."""
