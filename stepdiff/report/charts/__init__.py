"""The figures. Each makes one point, which its title states."""
