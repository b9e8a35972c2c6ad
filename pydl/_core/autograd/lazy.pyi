from typing import final

@final
class Partial:
    values: object
