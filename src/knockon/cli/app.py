"""The application object that every command registers with."""

from cyclopts import App, Parameter

import knockon as ko

app = App(name="knockon", help=ko.__doc__, default_parameter=Parameter(negative=()), help_format="plaintext")
