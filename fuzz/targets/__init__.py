"""One module for each kind of input. It has `SEEDS`, and `attempt(data, folder)`.

`attempt` gets an empty folder, and raises if modelfix did not foresee the data. The data is a
mutation of one of the `SEEDS`. A target that has none gets random bytes, and reads them as edits.
"""

import pkgutil

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]
