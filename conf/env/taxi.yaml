# about: Taxi-v4.
id: Taxi-v4
