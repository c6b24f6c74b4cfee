"""`replay`: its options (`command`) choose the `judges` and the `seating`; `results` prints."""
