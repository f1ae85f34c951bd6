"""Who may log in, and what each user may do."""

from .logins import Login, Logins
from .permissions import Access, Permission, TopicPermission
from .users import Store, User, Users

__all__ = ["Access", "Login", "Logins", "Permission", "Store", "TopicPermission", "User", "Users"]
