"""From the names in settings to methods and plug-ins, and their own options."""
