"""Did each specimen match the nominal prediction?"""
