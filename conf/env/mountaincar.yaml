# about: MountainCar-v0.
id: MountainCar-v0
