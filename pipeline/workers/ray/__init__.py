"""Workers as Ray actors. Nothing else knows of Ray. `launch.ray_pool` is the way in."""
